%% Short calls of every kind, each from one place, and then a leak and a wait.
-module(shop).
-export([main/0, price/1]).

main() ->
    Table = ets:new(stock, []),
    ets:insert(Table, {item, lists:seq(1, 200)}),
    probe:gate(1),
    Parent = self(),
    spawn(fun() -> rounds(Table, erlang:monotonic_time(millisecond) + 1500), Parent ! done end),
    receive done -> ok end,
    [hash() || _ <- lists:seq(1, 3)],
    probe:gate(2),
    halt().

rounds(Table, End) ->
    [order(Table) || _ <- lists:seq(1, 100)],
    erlang:monotonic_time(millisecond) < End andalso rounds(Table, End).

order(Table) -> total(stock(Table)) + label(7) + careful(3) + wide(1, 2, 3).

stock(Table) ->
    [{_, Items}] = ets:lookup(Table, item),
    Items.

total([]) -> 0;
total([Item | Rest]) -> shop:price(Item) + total(Rest).

price(Item) -> tax(Item) + 1.

tax(Item) -> Item * 31 rem 7.

label(Number) -> byte_size(<<"item ", (integer_to_binary(Number))/binary>>).

careful(Number) ->
    try fail(Number) catch throw:_ -> 1 end.

fail(Number) -> Number > 0 andalso throw(no).

%% Its frame takes the place of deeper calls' return addresses.
wide(A, B, C) ->
    [D, E, F] = [tax(A), tax(B), tax(C)],
    tax(A + B + C) + A + B + C + D + E + F.

%% So large a heap is collected on a dirty scheduler.
hash() ->
    Items = lists:seq(1, 1000000),
    garbage_collect(),
    length(Items).
