// A Node-API add-on whose one function runs a PHP script, so that a process has two JITs.
// Flags: -shared -fPIC -D_GNU_SOURCE -Wl,--no-as-needed -lphp8.2
#include <sapi/embed/php_embed.h>

typedef void *Handle;
int napi_create_function(Handle env, const char *name, size_t length, Handle (*call)(Handle, Handle), void *data, Handle *result);

static Handle run_php(Handle env, Handle info) {
    zend_file_handle script;
    zend_stream_init_filename(&script, getenv("SCRIPT"));
    php_execute_script(&script);
    return NULL;
}

Handle napi_register_module_v1(Handle env, Handle exports) {
    // OPcache goes by this name.
    php_embed_module.name = "cli";
    php_embed_module.php_ini_path_override = getenv("SETTINGS");
    php_embed_init(0, NULL);
    napi_create_function(env, "php", 3, run_php, NULL, &exports);
    return exports;
}
