// Shape patterns such as "(..., d)": a statement about an array's shape that works both ways.
#pragma once

#include <opbook/abi.h>

#include <map>
#include <string>
#include <vector>

namespace opbook::runtime {

// What the names in one op's patterns have been found to stand for.
struct Bindings {
  std::map<std::string, int64_t> sizes;
  OpbookShape rest{OPBOOK_UNKNOWN, {}};  // "..."
};

class Pattern {
 public:
  Pattern() = default;
  // `what` names the array in the error for a malformed `text`. An empty text states nothing.
  Pattern(const std::string& text, const std::string& what);

  bool stated() const { return !text_.empty(); }
  const std::string& text() const { return text_; }

  // The shape that the pattern stands for, as far as that is known.
  OpbookShape Expected(const Bindings& bindings) const;
  // The same for a message, with names where sizes are unknown.
  std::string Describe(const Bindings& bindings) const;
  // Learns from a shape. If the shape does not fit it returns false.
  bool Learn(const OpbookShape& shape, Bindings& bindings) const;

 private:
  struct Item {
    std::string name;  // empty for a number, "_" for any size
    int64_t size;
  };

  int64_t SizeOf(const Item& item, const Bindings& bindings) const;

  std::string text_;
  std::vector<Item> items_;
  int rest_at_ = -1;  // how many items come before "..."; -1 if there is none
};

}  // namespace opbook::runtime
