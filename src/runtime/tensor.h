// Questions about tensors, shapes and dtypes. Nothing here touches a tensor's memory.
#pragma once

#include <opbook/abi.h>

#include <cstdint>
#include <string>

namespace opbook::runtime {

inline constexpr OpbookTensor kAbsentTensor{nullptr, {}, OPBOOK_ABSENT, {}, nullptr,
                                            nullptr, 0,  nullptr};

inline bool IsAbsent(const OpbookTensor& tensor) { return tensor.ndim == OPBOOK_ABSENT; }
inline int64_t ItemSize(const OpbookTensor& tensor) { return tensor.dtype.bits / 8; }
inline bool IsFloat(int dtype) { return dtype >= OPBOOK_FLOAT16; }

inline bool SameType(OpbookDataType a, OpbookDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

inline char* Start(const OpbookTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

inline int64_t Count(const OpbookTensor& tensor) {
  uint64_t count = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  return static_cast<int64_t>(count);
}

bool IsCompact(const OpbookTensor& tensor);

// True if the ranges of bytes that two tensors span meet. Interleaved tensors count as meeting.
bool MayOverlap(const OpbookTensor& a, const OpbookTensor& b);

// True if some elements are at one address, as in a broadcast array.
bool RepeatsElements(const OpbookTensor& tensor);

OpbookShape ShapeOf(const OpbookTensor& tensor);
bool IsKnown(const OpbookShape& shape);
// Adds what `more` knows to `shape`. If they disagree it returns false, and changes nothing.
bool Merge(OpbookShape& shape, const OpbookShape& more);

// "(2, 3)", with "?" for what is unknown.
std::string Text(const OpbookShape& shape);
// "float32 or float64"
std::string DTypesText(int64_t mask);

}  // namespace opbook::runtime
