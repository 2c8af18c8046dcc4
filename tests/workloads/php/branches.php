<?php
// Each call of `work` stays on one line, and the name of its caller is that line's comment.
// The argument is the CPU time for each, in milliseconds.
require __DIR__ . '/support.php';

class Account
{
    public $balance = 0;
    public $limit = 7;
}

function twice($n) { return $n + $n; }

function work(int $kind, array $list, Account $account, string $text, int $n)
{
    $x = 1;
    $y = 2;
    $real = 0.5;
    if ($kind === 0) {
        for ($i = 0; $i < $n; $i++) { $x = ($x * 31 + $i) % 1000003; } // modulo
    } elseif ($kind === 1) {
        for ($i = 0; $i < $n; $i++) { $y = ($y * 31 + $i) % 1000003; } // other_variable
    } elseif ($kind === 2) {
        for ($i = 0; $i < $n; $i++) { $x = ($x * 31 + $i) % 1000003; } // twin
    } elseif ($kind === 3) {
        for ($i = 0; $i < $n; $i++) { $real = $real * 0.75 + $i / 3; } // reals
    } elseif ($kind === 4) {
        for ($i = 0; $i < $n; $i++) { $x ^= $list[$i & 7]; } // reads
    } elseif ($kind === 5) {
        for ($i = 0; $i < $n; $i++) { $list[$i & 7] = $x; } // writes
    } elseif ($kind === 6) {
        for ($i = 0; $i < $n; $i++) { $account->balance = $account->limit + $i; } // members
    } elseif ($kind === 7) {
        for ($i = 0; $i < $n; $i++) { $x = twice($i); } // calls
    } elseif ($kind === 8) {
        for ($i = 0; $i < $n; $i++) { $y = strlen($text . $i); } // strings
    } else {
        for ($i = 0; $i < $n; $i += 8) { foreach ($list as $item) { $y ^= $item; } } // iterates
    }
    return $x + $y + $real;
}

$kinds = ['modulo', 'other_variable', 'twin', 'reals', 'reads', 'writes', 'members', 'calls', 'strings', 'iterates'];
foreach ($kinds as $kind => $name) {
    eval("function $name(\$n) { return work($kind, range(1, 8), new Account(), 'text', \$n); }");
    $name(1000);
}
gate();
foreach ($kinds as $name) {
    for ($end = cpu_time() + (float) $argv[1]; cpu_time() < $end;) {
        $name(2000000);
    }
}
echo 'jit ', (int) opcache_get_status()['jit']['on'], "\n";
getenv('GATED') && fgets(STDIN);
