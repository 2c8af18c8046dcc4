/* Lets Pilotlight show the frames of your interpreter, and label the samples of any program.
 * There is nothing to link, and no cost but a few stores. The rules are in docs/interpreters.md for
 * frames, and in docs/requests.md for labels. Either can be used without the other.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef PILOTLIGHT_FRAMES_H
#define PILOTLIGHT_FRAMES_H

#include <stdint.h>
#include <string.h>

/* One function of the interpreted program. It and its texts must stay unchanged while any frame
 * points to it, and may be freed after that. */
struct pilotlight_function {
    uint64_t id; /* Not 0. Within a process, equal ids mean equal names and files. */
    const char *name; /* UTF-8, like the file. Neither needs a terminating zero. */
    const char *file;
    uint16_t name_length;
    uint16_t file_length;
    uint32_t first_line;
};

/* One call in progress. It may live anywhere. */
struct pilotlight_frame {
    const struct pilotlight_frame *caller;
    const struct pilotlight_function *function;
    const void *native; /* Any local variable of the C function that runs this call. */
    volatile uint32_t line; /* Keep it current; 0 if unknown. */
    uint32_t reserved;
};

/* One label of a thread. It must stay unchanged from its push to its pop. */
struct pilotlight_label {
    char text[246]; /* The name and then the value, in UTF-8. Held here, they cost a sample one read. */
    uint8_t name_length; /* From 1 to 63, or the label is left out. */
    uint8_t value_length; /* 255 for a value that does not fit. */
    const struct pilotlight_label *outer;
};

/* How Pilotlight finds a thread-local, in a stripped binary too. */
struct pilotlight_anchor {
    char magic[12];
    uint32_t version;
    int64_t top_offset; /* Version 1: from the thread pointer; 0 until the constructor has run. */
};

#ifdef PILOTLIGHT_DYNAMIC_TLS
#define PILOTLIGHT_TLS_ __attribute__((visibility("default")))
#else
#define PILOTLIGHT_TLS_ __attribute__((tls_model("initial-exec"), visibility("hidden")))
#endif

#ifdef __cplusplus
extern "C" {
#endif
/* This thread's innermost frame, or NULL. */
extern __thread const struct pilotlight_frame *volatile pilotlight_top PILOTLIGHT_TLS_;
/* This thread's innermost label, or NULL. */
extern __thread const struct pilotlight_label *volatile pilotlight_labels PILOTLIGHT_TLS_;
#ifdef __cplusplus
}
#endif

/* Put this in one source file of the executable or library that holds the interpreter's loop. */
#ifdef PILOTLIGHT_DYNAMIC_TLS /* Version 2, for a library that is loaded with dlopen. */
#define PILOTLIGHT_DEFINE_FRAMES                                                              \
    __thread const struct pilotlight_frame *volatile pilotlight_top;                          \
    __attribute__((section(".pilotlight_frames"), used))                                      \
    static volatile struct pilotlight_anchor pilotlight_anchor_ = {"pilotlight", 2, 0};
#else
#define PILOTLIGHT_DEFINE_FRAMES                                                              \
    __thread const struct pilotlight_frame *volatile pilotlight_top                           \
        __attribute__((tls_model("initial-exec")));                                           \
    __attribute__((section(".pilotlight_frames"), used))                                      \
    static volatile struct pilotlight_anchor pilotlight_anchor_ = {"pilotlight", 1, 0};       \
    __attribute__((constructor)) static void pilotlight_publish_(void) {                      \
        pilotlight_anchor_.top_offset =                                                       \
            (intptr_t)&pilotlight_top - (intptr_t)__builtin_thread_pointer();                 \
    }
#endif

/* Put this in one source file of the executable or library that pushes labels. */
#ifdef PILOTLIGHT_DYNAMIC_TLS
#define PILOTLIGHT_DEFINE_LABELS                                                              \
    __thread const struct pilotlight_label *volatile pilotlight_labels;                       \
    __attribute__((section(".pilotlight_labels"), used))                                      \
    static volatile struct pilotlight_anchor pilotlight_label_anchor_ = {"pilotlight", 2, 0};
#else
#define PILOTLIGHT_DEFINE_LABELS                                                              \
    __thread const struct pilotlight_label *volatile pilotlight_labels                        \
        __attribute__((tls_model("initial-exec")));                                           \
    __attribute__((section(".pilotlight_labels"), used))                                      \
    static volatile struct pilotlight_anchor pilotlight_label_anchor_ = {"pilotlight", 1, 0}; \
    __attribute__((constructor)) static void pilotlight_publish_labels_(void) {               \
        pilotlight_label_anchor_.top_offset =                                                 \
            (intptr_t)&pilotlight_labels - (intptr_t)__builtin_thread_pointer();              \
    }
#endif

/* Fills in a function, with an id made from its texts. */
static inline struct pilotlight_function pilotlight_describe(const char *name, const char *file,
                                                             uint32_t first_line) {
    size_t name_length = strlen(name), file_length = strlen(file);
    struct pilotlight_function function = {
        UINT64_C(14695981039346656037), name, file,
        (uint16_t)(name_length < 4096 ? name_length : 4096),
        (uint16_t)(file_length < 4096 ? file_length : 4096), first_line};
    for (size_t i = 0; i <= name_length + file_length; i++) {
        unsigned char byte = (unsigned char)(i <= name_length ? name[i] : file[i - name_length - 1]);
        function.id = (function.id ^ byte) * UINT64_C(1099511628211);
    }
    function.id |= UINT64_C(1) << 63;
    return function;
}

/* Publishes a call. A sample can come between any two instructions, so the frame is whole first. */
static inline void pilotlight_enter(struct pilotlight_frame *frame,
                                    const struct pilotlight_function *function,
                                    const void *native) {
    frame->caller = pilotlight_top;
    frame->function = function;
    frame->native = native;
    frame->line = function->first_line;
    frame->reserved = 0;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    pilotlight_top = frame;
}

/* Ends a call, and any that it made and that were left by an exception. */
static inline void pilotlight_leave(const struct pilotlight_frame *frame) {
    pilotlight_top = frame->caller;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

/* Labels this thread's samples. The texts are copied. It hides an outer label of the same name. */
static inline void pilotlight_push_label(struct pilotlight_label *label, const char *name,
                                         const char *value) {
    size_t name_length = strlen(name), value_length = strlen(value);
    label->name_length = (uint8_t)(name_length <= 63 ? name_length : 0);
    label->value_length = 255;
    memcpy(label->text, name, label->name_length);
    if (value_length <= sizeof label->text - label->name_length) {
        label->value_length = (uint8_t)value_length;
        memcpy(label->text + label->name_length, value, value_length);
    }
    label->outer = pilotlight_labels;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    pilotlight_labels = label;
}

/* Takes a label off, and all that were pushed after it. */
static inline void pilotlight_pop_label(const struct pilotlight_label *label) {
    pilotlight_labels = label->outer;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

#endif
