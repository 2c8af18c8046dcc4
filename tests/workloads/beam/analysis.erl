%% Runs Dialyzer, with a call of the probe in a function of the standard library that it uses a lot.
-module(analysis).
-export([main/0]).

main() ->
    probe:start(),
    {ok, {_, [{_, {_, Forms}}]}} = beam_lib:chunks(code:which(ordsets), [abstract_code]),
    {ok, _, Code} = compile:forms([probed(Form) || Form <- Forms], []),
    Files = [code:which(Module) || Module <- [queue, gb_trees, orddict]],
    probe:gate(1),
    code:unstick_mod(ordsets),
    {module, _} = code:load_binary(ordsets, "", Code),
    dialyzer:run([{analysis_type, plt_build}, {files, Files}, {output_plt, "analysis.plt"}]),
    probe:gate(2),
    halt().

probed({function, At, Name, Arity, Clauses}) ->
    Call = {call, At, {remote, At, {atom, At, probe}, {atom, At, sometimes}}, [{integer, At, 53}]},
    {function, At, Name, Arity, [setelement(5, Clause, [Call | element(5, Clause)]) || Clause <- Clauses]};
probed(Form) ->
    Form.
