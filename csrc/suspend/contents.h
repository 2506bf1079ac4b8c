// The bytes of a pool's live blocks. These start at once, and are complete on return.
#pragma once

#include "pool/backing/backup.h"

namespace pk {

void save_contents(const std::vector<Hold>& blocks, const Backup& backup);
void restore_contents(const std::vector<Hold>& blocks, const Backup& backup);
void zero_contents(const std::vector<Hold>& blocks);

}  // namespace pk
