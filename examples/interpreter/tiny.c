// An interpreter for a tiny language, which publishes its frames for Pilotlight.
//
//     cc -O2 -o tiny tiny.c && sudo pilotlight record --lines -- ./tiny demo.tiny
//
// A program is functions, from `def NAME` to `end`, and starts at `main`. The statements are:
//     call F      runs F
//     sort F      runs F from inside the C library's qsort
//     nest N F    runs this function again until N calls are in progress, and then F
//     spin MS     uses the CPU
//     sleep MS    does not
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "../../include/pilotlight_frames.h"

PILOTLIGHT_DEFINE_FRAMES

enum { MAX_LINES = 256 };

struct statement {
    char verb[16], name[64];
    long number;
    struct pilotlight_function function; // Set in a `def`.
};

// By line number.
static struct statement program[MAX_LINES];
static int calls_in_progress;

static int find(const char *name) {
    for (int line = 1; line < MAX_LINES; line++)
        if (program[line].function.id && !strcmp(program[line].name, name)) return line;
    fprintf(stderr, "no function %s\n", name);
    exit(1);
}

static void run(int definition);

static int compare(const void *a, const void *b) {
    run(*(const int *)a);
    return a < b ? -1 : 1;
}

__attribute__((noinline)) static void spin(long milliseconds) {
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

__attribute__((noinline)) static void run(int definition) {
    struct pilotlight_frame frame;
    pilotlight_enter(&frame, &program[definition].function, &frame);
    calls_in_progress++;
    for (int line = definition + 1; line < MAX_LINES && strcmp(program[line].verb, "end"); line++) {
        const struct statement *at = &program[line];
        frame.line = line;
        if (!strcmp(at->verb, "call")) run(find(at->name));
        if (!strcmp(at->verb, "nest")) run(calls_in_progress < at->number ? definition : find(at->name));
        if (!strcmp(at->verb, "spin")) spin(at->number);
        if (!strcmp(at->verb, "sleep")) usleep(at->number * 1000);
        if (!strcmp(at->verb, "sort")) qsort((int[]){find(at->name), find(at->name)}, 2, sizeof(int), compare);
    }
    calls_in_progress--;
    pilotlight_leave(&frame);
}

int main(int count, char **arguments) {
    FILE *source = count == 2 ? fopen(arguments[1], "r") : NULL;
    if (!source) return fputs("usage: tiny PROGRAM\n", stderr), 2;
    char text[256];
    for (int line = 1; line < MAX_LINES && fgets(text, sizeof text, source); line++) {
        struct statement *at = &program[line];
        if (sscanf(text, "%15s %ld %63s", at->verb, &at->number, at->name) == 1)
            sscanf(text, "%*s %63s", at->name);
        if (!strcmp(at->verb, "def")) at->function = pilotlight_describe(at->name, arguments[1], line);
    }
    run(find("main"));
}
