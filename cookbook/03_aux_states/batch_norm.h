// What batch_norm's kernels for the CPU and for the GPU share.
#pragma once

#include <opbook/op.h>

struct BatchNormParam {
  double eps, momentum;
  int axis;
  OPBOOK_DECLARE_PARAMETER(BatchNormParam) {
    OPBOOK_DECLARE_FIELD(eps).set_default(1e-3).set_lower_bound(0).describe(
        "Added to the variance.");
    OPBOOK_DECLARE_FIELD(momentum).set_default(0.9).set_range(0, 1).describe(
        "The share of a moving average that an update keeps.");
    OPBOOK_DECLARE_FIELD(axis).set_default(1).describe("The axis of the channels.");
  }
};

enum Input { kData, kGamma, kBeta, kMovingMean, kMovingVar };
enum Output { kOutput, kMean, kInvStd };
