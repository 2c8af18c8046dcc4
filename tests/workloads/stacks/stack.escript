#!/usr/bin/env escript
%% Prints its own stack, and stays on that line for good.
-module(stack).
-mode(compile).

main(_) ->
    erlang:system_flag(backtrace_depth, 64),
    spawn(fun() -> checkout([1]), ok end),
    timer:sleep(infinity).

checkout(Items) -> length([price(Item) || Item <- Items]).

price(Item) -> stay(Item) + 1.

stay(N) -> stay(case N of 1 -> show(); _ -> N end * 3 rem 1009 + 2).

show() ->
    {_, [_ | Frames]} = process_info(self(), current_stacktrace),
    Text = [io_lib:format("~s:~s/~b (~s:~b)", [M, F, A, File, Line]) || {M, F, A, [{_, File}, {_, Line}]} <- Frames],
    io:format("stack ~s~n", [lists:join(";", lists:reverse(Text))]),
    2.
