<?php
// Prints the stacks that PHP itself reports, for the tests to compare samples with.

/** The CPU time that this process has used, in milliseconds. */
function cpu_time(): float
{
    $used = getrusage();
    return ($used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']) * 1e3
        + ($used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec']) / 1e3;
}

function gate(): void
{
    if (getenv('GATED')) {
        echo "gate 1\n";
        flush();
        fgets(fopen('php://stdin', 'r'));
    }
}

/** The caller's stack as folded text with lines, from the root. */
function backtrace(): string
{
    $calls = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
    $frames = [];
    foreach ($calls as $depth => $place) {
        $call = $calls[$depth + 1] ?? ['function' => '{main}'];
        $name = $call['function'];
        if (in_array($name, ['include', 'require', 'eval'])) {
            $name = $place['file'];
        } elseif (isset($call['class']) && strpos($name, '{closure:') !== 0) {
            $name = strtok($call['class'], "\0") . '::' . substr(strrchr("\\$name", '\\'), 1);
        }
        $frames[] = isset($place['file']) ? "$name ($place[file]:$place[line])" : $name;
    }
    return implode(';', array_reverse($frames));
}

function burn(float $milliseconds): int
{
    echo 'stack ', backtrace(), "\n";
    $sum = 0;
    for ($end = cpu_time() + $milliseconds; cpu_time() < $end;) {
        for ($i = 0; $i < 100000; $i++) {
            $sum = ($sum * 31 + $i) & 0xffffff;
        }
    }
    return $sum;
}
