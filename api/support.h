// The plumbing that the front ends share with the library. None of it knows of an index's parts.
#pragma once

#include "faiss_ext/error.h"             // fail()
#include "faiss_ext/io/atomic_file.h"    // replace_file()
#include "faiss_ext/io/envelope.h"       // kMark, by which our files are known
#include "faiss_ext/runtime/fork.h"      // pause_writes()
#include "faiss_ext/runtime/parallel.h"  // ThreadLimit, RwLock
#include "faiss_ext/validation.h"        // check_goal(), check_faiss_version(), normalise()
