INSERT INTO upgrade.locations_local
(day, id, language, functions, files, start_lines, lines) VALUES
(0, 1, 'go', ['hold'], [''], [0], [0]), (0, 2, 'go', ['temp'], [''], [0], [0]),
(0, 3, 'other', ['work'], [''], [0], [0]), (0, 4, 'go', ['main'], [''], [0], [0]);
INSERT INTO upgrade.stacks_local (day, id, frames) VALUES (0, 1, [1]), (0, 2, [2]), (0, 3, [3]), (0, 4, [4]);
INSERT INTO upgrade.samples_local
(time, profile_low, ordinal, mode, event, unit, period, service, process_names, process_values, stack, value, observations, amount) VALUES
(1000000, 1, 0, 'cpu', 'inuse_space', 'bytes', 1, 'shop', ['service_name'], ['shop'], 1, 600, 600, 600),
(1000000, 1, 1, 'cpu', 'inuse_space', 'bytes', 1, 'shop', ['service_name'], ['shop'], 2, 300, 300, 300),
(1010000, 2, 0, 'cpu', 'inuse_space', 'bytes', 1, 'shop', ['service_name'], ['shop'], 1, 600, 600, 600),
(1020000, 3, 0, 'cpu', 'inuse_space', 'bytes', 1, 'shop', ['service_name'], ['shop'], 1, 600, 600, 600),
(1000000, 4, 0, 'cpu', 'cpu-clock', 'microseconds', 1, 'shop', ['service_name'], ['shop'], 3, 2000, 1, 2000),
(1000000, 5, 0, 'cpu', 'cpu-clock', 'nanoseconds', 1000000, 'shop', ['service_name'], ['shop'], 4, 3, 3, 3000000),
(1000000, 6, 0, 'cpu', 'itimer', 'ns', 1, 'shop', ['service_name'], ['shop'], 4, 4000000, 1, 4000000),
(1000000, 7, 0, 'cpu', 'wall', 'ms', 1, 'shop', ['service_name'], ['shop'], 4, 5, 1, 5),
(1000000, 8, 0, 'cpu', 'cpu-clock', 'ticks', 1, 'shop', ['service_name'], ['shop'], 4, 7, 1, 7),
(1020000, 9, 0, 'cpu', 'cpu-clock', 'ms', 1, 'shop', ['service_name'], ['shop'], 4, 1, 1, 1);
INSERT INTO upgrade.profiles_local (profile_low, mode, event, start_ns, end_ns) VALUES
(1, 'cpu', 'inuse_space', 1000000000000, 1000000000000), (7, 'cpu', 'wall', 1000000000000, 1000000000000);
