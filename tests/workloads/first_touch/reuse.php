<?php
// As reuse.c. A string's header and its end take 32 of its bytes.
const MIB = 1 << 20;
ini_set('memory_limit', '-1');
[, $pattern, $size] = $argv;
$held = [];

function scratch(int $bytes, int $size): void
{
    $taken = [];
    for ($n = 0; $n < $bytes / $size; $n++) {
        $taken[] = str_repeat('s', $size - 32);
    }
}

function leak(int $bytes, int $size): void
{
    global $held;
    for ($n = 0; $n < $bytes / $size; $n++) {
        $held[] = str_repeat('l', $size - 32);
    }
}

if ($pattern === 'after') {
    scratch(64 * MIB, $size);
}
for ($round = 0; $round < 64; $round++) {
    if ($pattern === 'beside') {
        scratch(10 * MIB, $size);
    }
    leak(MIB, $size);
}
echo "done\n";
fgets(STDIN);
