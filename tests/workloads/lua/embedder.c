// Spends time in C, and then in Lua that calls back and forth with C on two coroutines.
// Flags: -I/usr/include/luajit-2.1
#include "../workload.h"
#include <lauxlib.h>
#include <lualib.h>

static lua_State *main_state;

static const char SCRIPT[] =
    "local function leaf() host.burn() end\n"
    "function on_main() leaf() end\n"
    "local function task() host.call_main() end\n"
    "local function each() host.resume(task) end\n"
    "host.call(each)\n";

FRAME void in_c(void) { BURN(100); }

FRAME int host_burn(lua_State *state) {
    BURN(200);
    return 0;
}

FRAME int host_call(lua_State *state) {
    lua_call(state, 0, 0);
    return 0;
}

FRAME int host_resume(lua_State *state) {
    lua_State *task = lua_newthread(state);
    lua_pushvalue(state, 1);
    lua_xmove(state, task, 1);
    CHECK(lua_resume(task, 0) == 0);
    return 0;
}

FRAME int host_call_main(lua_State *state) {
    lua_getglobal(main_state, "on_main");
    CHECK(lua_pcall(main_state, 0, 0, 0) == 0);
    return 0;
}

int main(void) {
    static const luaL_Reg host[] = {
        {"burn", host_burn}, {"call", host_call}, {"resume", host_resume}, {"call_main", host_call_main}, {0},
    };
    main_state = luaL_newstate();
    luaL_openlibs(main_state);
    luaL_register(main_state, "host", host);
    GATE(1);
    in_c();
    return luaL_loadbuffer(main_state, SCRIPT, sizeof SCRIPT - 1, "=app") || lua_pcall(main_state, 0, 0, 0);
}
