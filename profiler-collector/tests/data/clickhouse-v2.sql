INSERT INTO second.measures_local (day, id, mode, event, unit, kind, has_period) VALUES
(0, 1, 'cpu', 'alloc_space', 'bytes', 'cumulative', 1), (0, 2, 'cpu', 'cpu-clock', 'nanoseconds', 'sum', 1);
INSERT INTO second.locations_local
(day, id, language, functions, files, start_lines, lines) VALUES
(0, 1, 'go', ['hold'], [''], [0], [0]), (0, 3, 'zig', ['work'], [''], [0], [0]);
INSERT INTO second.stacks_local (day, id, frames) VALUES (0, 1, [1]), (0, 3, [3]);
INSERT INTO second.samples_local
(time, profile_low, mode, event, unit, period, service, process_names, process_values, stack, value, observations, amount,
 kind, series, received, trace_id, span_id) VALUES
(1000000, 1, 'cpu', 'alloc_space', 'bytes', 1, 'shop', ['service_name'], ['shop'], 1, 700, 1, 700, 'cumulative', 1, 1001, '', ''),
(1010000, 2, 'cpu', 'alloc_space', 'bytes', 1, 'shop', ['service_name'], ['shop'], 1, 900, 1, 900, 'cumulative', 1, 1011, '', ''),
(1000000, 3, 'cpu', 'cpu-clock', 'nanoseconds', 1000, 'shop', ['service_name'], ['shop'], 3, 2000, 1, 2000000, 'sum', 2, 1001,
 '\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB', '\xCD\xCD\xCD\xCD\xCD\xCD\xCD\xCD');
