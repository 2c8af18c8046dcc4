INSERT INTO sample.locations_local
(day, id, has_module, module, build_id, address, language, runtime_internal, functions, files, start_lines, lines) VALUES
(20454, 1, 0, '', '', 0, 'native', 0, ['inlined', 'main'], ['m.c', 'm.c'], [8, 1], [9, 4]),
(20454, 2, 1, '/lib/libc.so', 'ab12', 16, 'native', 0, [], [], [], []);
INSERT INTO sample.stacks_local (day, id, ending, reason, frames) VALUES (20454, 7, 1, '', [2, 1]);
INSERT INTO sample.samples_local
(day, hour, time, profile_high, profile_low, ordinal, mode, event, unit, period, service,
 process_names, process_values, own_names, own_values, stack, value, observations, amount) VALUES
(20454, 490896, 1767225600000, 5, 6, 0, 'cpu', 'cpu-clock', 'nanoseconds', 10, 'api',
 ['host', 'process_name', 'service_name'], ['web1', 'api', 'api'], ['thread_name'], ['worker'], 7, 3, 3, 30);
INSERT INTO sample.profiles_local
(day, profile_high, profile_low, mode, event, host, start_ns, end_ns, lost_reasons, lost_counts, notes) VALUES
(20454, 5, 6, 'cpu', 'cpu-clock', 'web1', 1767225600000000000, 1767225610000000000, ['ring_full'], [2], []);
