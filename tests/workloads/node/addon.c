// A Node-API add-on whose `through(f)` calls `f` back.
// Flags: -shared -fPIC
#include "../workload.h"

typedef void *Handle;
int napi_get_cb_info(Handle env, Handle info, size_t *count, Handle *arguments, Handle *self, void **data);
int napi_call_function(Handle env, Handle self, Handle function, size_t count, Handle *arguments, Handle *result);
int napi_create_function(Handle env, const char *name, size_t length, Handle (*call)(Handle, Handle), void *data, Handle *result);

FRAME static Handle addon_inner(Handle env, Handle self, Handle function) {
    Handle result;
    CHECK(napi_call_function(env, self, function, 0, NULL, &result) == 0);
    return result;
}

FRAME static Handle addon_outer(Handle env, Handle info) {
    size_t count = 1;
    Handle function, self;
    CHECK(napi_get_cb_info(env, info, &count, &function, &self, NULL) == 0);
    return addon_inner(env, self, function);
}

Handle napi_register_module_v1(Handle env, Handle exports) {
    CHECK(napi_create_function(env, "through", 7, addon_outer, NULL, &exports) == 0);
    return exports;
}
