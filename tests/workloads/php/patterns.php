<?php
// Spends its time in a regular expression that PCRE has compiled to machine code.
require __DIR__ . '/support.php';

function search(string $text): void
{
    preg_match_all('/(?:\w+\s*){1,3}\d{4}x/', $text);
}

function scan(): void
{
    for ($end = cpu_time() + 400; cpu_time() < $end;) {
        array_map('search', [str_repeat('lorem ipsum 123 x ', 200)]);
    }
}

gate();
scan();
