// The parameters of quadratic. All three C++ forms share them.
#pragma once

#include <opbook/op.h>

// [param]
struct QuadraticParam {
  double a, b, c;
  OPBOOK_DECLARE_PARAMETER(QuadraticParam) {
    OPBOOK_DECLARE_FIELD(a).set_default(0).describe("Coefficient of x^2.");
    OPBOOK_DECLARE_FIELD(b).set_default(0).describe("Coefficient of x.");
    OPBOOK_DECLARE_FIELD(c).set_default(0).describe("Constant term.");
  }
};
// [/param]
