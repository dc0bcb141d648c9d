/* Seeded random traffic on any number of ranks. WEFT_TEST_SEED moves the first seed. */
#include "traffic.h"

static void seeded_traffic(void) {
    const char *first = getenv("WEFT_TEST_SEED");
    int rounds = sampled() ? 6 : getenv("WEFT_TEST_FULL") ? 1000 : 80;
    for (int round = 0; round < rounds; round++) random_traffic(WORLD, (first ? atoi(first) : 0) + round, 0, true);
}

TESTS(TEST(seeded_traffic))
