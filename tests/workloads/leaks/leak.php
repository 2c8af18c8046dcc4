<?php
// The same as leak.c.

const LEAK = 4 << 20;

function leak(array &$kept): void
{
    // With its header, each string fills a page.
    for ($i = 0; $i < LEAK / 4096; $i++) {
        $kept[] = str_repeat(chr($i), 4064);
    }
}

function scratch(int $size): int
{
    return strlen(str_repeat('x', $size));
}

function gate(int $number): void
{
    echo "gate $number\n";
    fgets(STDIN);
}

$kept = [];
gate(1);
for ($round = 0; $round < 8; $round++) {
    scratch(10 * LEAK);
    leak($kept);
}
gate(2);
