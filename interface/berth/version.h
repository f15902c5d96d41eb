#ifndef BERTH_VERSION_H
#define BERTH_VERSION_H

/* Both build systems read the version from these three lines. */
#define BERTH_VERSION_MAJOR 0
#define BERTH_VERSION_MINOR 2
#define BERTH_VERSION_PATCH 0

/* 200 for 0.2.0. */
#define BERTH_VERSION (BERTH_VERSION_MAJOR * 10000 + BERTH_VERSION_MINOR * 100 + BERTH_VERSION_PATCH)

#endif
