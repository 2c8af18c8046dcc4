INSERT INTO third.measures_3_local (day, id, mode, event, unit, kind, has_period) VALUES
(0, 1, 'cpu', 'alloc_space', 'bytes', 'cumulative', 1), (0, 2, 'cpu', 'cpu-clock', 'nanoseconds', 'sum', 1);
INSERT INTO third.locations_3_local
(day, id, language, functions, files, start_lines, lines) VALUES
(0, 1, 'go', ['hold'], [''], [0], [0]), (0, 3, 'zig', ['work'], [''], [0], [0]);
INSERT INTO third.stacks_3_local (day, id, frames) VALUES (0, 1, [1]), (0, 3, [3]);
INSERT INTO third.series_3_local (day, id, process_names, process_values) VALUES (0, 5, ['service_name'], ['shop']);
INSERT INTO third.samples_3_local
(profile, mode, event, unit, kind, period, service, series, gaps, cpus, stacks, amounts, counts, trace_ids, span_ids) VALUES
(1, 'cpu', 'alloc_space', 'bytes', 'cumulative', 1, 'shop', 5, [1000000], [-1], [1], [700], [1], [''], ['']),
(2, 'cpu', 'alloc_space', 'bytes', 'cumulative', 1, 'shop', 5, [1010000], [-1], [1], [900], [1], [''], ['']),
(3, 'cpu', 'cpu-clock', 'nanoseconds', 'sum', 1000, 'shop', 5, [1000000], [-1], [3], [2000], [1],
 ['\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB\xAB'], ['\xCD\xCD\xCD\xCD\xCD\xCD\xCD\xCD']);
