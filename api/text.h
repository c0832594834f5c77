// format_text(), for a front end that links only the C library.
#pragma once

#include "faiss_ext/format_text.h"
