#pragma once

#include "sqlite/statement.h"

namespace faiss_aps::sqlite {

/// The methods of the virtual table.
const sqlite3_module& module();

}  // namespace faiss_aps::sqlite
