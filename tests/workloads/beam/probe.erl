%% Prints its stack at many points, and there spins in a function with that point's number.
-module(probe).
-export([start/0, sometimes/1, spin/0, gate/1]).

-define(POINTS, 150).

start() ->
    erlang:system_flag(backtrace_depth, 64),
    persistent_term:put(?MODULE, atomics:new(2, [])),
    Text = [io_lib:format("p~b() -> probe:spin(), ok.", [N]) || N <- lists:seq(1, ?POINTS)],
    load([form(Form) || Form <- ["-module(points).", "-compile(export_all)." | Text]]).

form(Text) ->
    {ok, Tokens, _} = erl_scan:string(lists:flatten(Text)),
    element(2, erl_parse:parse_form(Tokens)).

load(Forms) ->
    {ok, Module, Code} = compile:forms(Forms, []),
    {module, _} = code:load_binary(Module, "", Code).

gate(Number) ->
    io:format("gate ~b~n", [Number]),
    io:get_line("").

%% Stops at every so many calls, as long as there are points left.
sometimes(Every) ->
    Counts = persistent_term:get(?MODULE),
    case atomics:add_get(Counts, 1, 1) rem Every =:= 0 andalso atomics:add_get(Counts, 2, 1) of
        Number when is_integer(Number), Number =< ?POINTS ->
            {_, [_ | Callers]} = process_info(self(), current_stacktrace),
            io:format("point p~b ~s~n", [Number, lists:join(";", [frame(It) || It <- lists:reverse(Callers)])]),
            points:(list_to_atom("p" ++ integer_to_list(Number)))(),
            ok;
        _ ->
            ok
    end.

frame({Module, Function, Arity, Place}) ->
    Name = io_lib:format("~s:~s/~b", [Module, Function, Arity]),
    case Place of
        [{file, File}, {line, Line} | _] -> io_lib:format("~s (~s:~b)", [Name, File, Line]);
        _ -> Name
    end.

spin() -> spin(2000000).

spin(0) -> ok;
spin(N) -> spin(N - 1).
