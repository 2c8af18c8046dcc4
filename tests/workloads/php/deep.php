<?php
// Spins 2,000 calls deep, in two functions by turns, and prints the CPU time that this took.
require __DIR__ . '/support.php';

function even(int $depth): void
{
    if ($depth > 0) {
        odd($depth - 1);
        return;
    }
    for ($end = cpu_time() + 600; cpu_time() < $end;) {
        for ($i = 0; $i < 100000; $i++);
    }
}

function odd(int $depth): void
{
    even($depth - 1);
}

gate();
$start = cpu_time();
even(2000);
echo 'took ', cpu_time() - $start, "\n";
