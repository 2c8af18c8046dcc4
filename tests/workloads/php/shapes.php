<?php
// Deep stacks, hot lines and short calls. The argument is the CPU time for each, in milliseconds.
require __DIR__ . '/support.php';

function descend(int $depth, float $time) { return $depth > 1 ? 1 + descend($depth - 1, $time) : burn($time); }

function bounce(int $depth, float $time) { return $depth > 1 ? array_map('bounce', [$depth - 1], [$time]) : burn($time); }

function split(float $time)
{
    for ($x = 1, $end = cpu_time() + $time; cpu_time() < $end;) {
        for ($i = 0; $i < 30000; $i++) { $x = ($x * 31 + $i) % 1000003; } // three
        for ($i = 0; $i < 10000; $i++) { $x = ($x * 31 + $i) % 1000003; } // one
    }
}

// Calls so short that most samples find one on its way in or out.
function tiny($item) { $garbage = [$item, "$item"]; return $item; }
function numbers() { for ($i = 0; $i < 2000; $i++) { yield $i; } }
function batch() { array_map('tiny', iterator_to_array(numbers())); }
function churn(float $time)
{
    for ($end = cpu_time() + $time; cpu_time() < $end;) {
        array_map('batch', [1, 2, 3]);
    }
}

gate();
descend(900, $argv[1]);
bounce(101, $argv[1]);
split(4 * $argv[1]);
churn($argv[1]);
