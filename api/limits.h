// kMaxResidualHalf, for a front end that links only the C library.
#pragma once

#include "faiss_ext/half_float.h"
