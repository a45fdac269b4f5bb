/* Models by name from the Hugging Face hub, kept in the cache that Hugging Face's own tools use. */
#pragma once

#define HUB_DEFAULT_MODEL    "zzra1n/SyzEncoder"
#define HUB_DEFAULT_REVISION "6140b0b46c81bb6428458fde5fd800a0e4a0687d"
