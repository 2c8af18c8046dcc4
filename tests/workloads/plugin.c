// A library whose `run` burns in plugin_0000. Tests rename that function in copies of the file.
// Flags: -shared -fPIC -Wl,--build-id=none
#include "workload.h"

#ifndef PADDING
#define PADDING 8
#endif

FRAME static void plugin_0000(int ms) {
    volatile char padding[PADDING];
    padding[0] = 0;
    BURN(ms);
}

void run(int ms) { plugin_0000(ms); }
