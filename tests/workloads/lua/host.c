// Spends time in C, and then in Lua, which is linked in.
// Flags: -I/usr/include/lua5.4 -Wl,--whole-archive -l:liblua5.4.a -Wl,--no-whole-archive -Wl,--no-as-needed -lm
#include <lauxlib.h>
#include <lualib.h>
#include <time.h>

__attribute__((noinline)) void in_c(void) {
    while (clock() < CLOCKS_PER_SEC / 5)
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(int count, char **arguments) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    in_c();
    return luaL_dofile(lua, arguments[1]);
}
