// A program that has PHP as a library, and runs the script that it is given.
// Flags: -D_GNU_SOURCE -Wl,--no-as-needed -lphp8.2
#include <sapi/embed/php_embed.h>

__attribute__((noinline)) void host_runs_script(char *path) {
    zend_file_handle script;
    zend_stream_init_filename(&script, path);
    php_execute_script(&script);
}

int main(int argc, char **argv) {
    PHP_EMBED_START_BLOCK(argc - 1, argv + 1)
    host_runs_script(argv[1]);
    PHP_EMBED_END_BLOCK()
    return 0;
}
