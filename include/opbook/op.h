// Everything that an op's source needs. Whatever has "detail" in its name is private.
#ifndef OPBOOK_OP_H_
#define OPBOOK_OP_H_

#include <opbook/attributes.h>
#include <opbook/blob.h>
#include <opbook/context.h>
#include <opbook/dtype.h>
#include <opbook/error.h>
#include <opbook/formula.h>
#include <opbook/forward_backward.h>
#include <opbook/gradient.h>
#include <opbook/node_attrs.h>
#include <opbook/param.h>
#include <opbook/pass.h>
#include <opbook/random.h>
#include <opbook/registry.h>
#include <opbook/req.h>
#include <opbook/shape.h>
#include <opbook/vector_math.h>

#endif  // OPBOOK_OP_H_
