<?php
// Prints its own stack, and stays on that line for good. With an argument, it naps there too.

function show(): int
{
    $calls = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
    $frames = [];
    foreach ($calls as $depth => $place) {
        $call = $calls[$depth + 1] ?? ['function' => '{main}'];
        $name = (isset($call['class']) ? "$call[class]::" : '') . $call['function'];
        $frames[] = isset($place['file']) ? "$name ($place[file]:$place[line])" : $name;
    }
    echo 'stack ', implode(';', array_reverse($frames)), "\n";
    return 1;
}

function stay(bool $naps): void
{
    for ($n = 0;;) { $n = ($n ?: show()) + 1; $naps && $n % 20000 === 0 && usleep(10000); }
}

class Cart
{
    public function price(array $items): array
    {
        return array_map('stay', $items);
    }
}

function prices(bool $naps): Generator
{
    yield (new Cart())->price([$naps]);
}

foreach (prices(count($argv ?? []) > 1) as $_) {
}
