<?php
// A shop's request loop, for MILLISECONDS of CPU time. Release 2 brings a regression,
// audit_prices, and drops legacy_banner.
// Usage: storefront.php RELEASE MILLISECONDS

function apply_discounts(int $items): int {
    $sum = 0;
    for ($i = 0; $i < $items * 600; $i++) { $sum = ($sum + $i * 7) % 1009; } // The hot line.
    for ($i = 0; $i < $items * 60; $i++) { $sum = ($sum + $i * 3) % 1013; }
    return $sum;
}

function audit_prices(int $items): int {
    for ($sum = $i = 0; $i < $items * 400; $i++) { $sum = ($sum + $i * 5) % 1019; }
    return $sum;
}

function legacy_banner(int $items): int {
    for ($sum = $i = 0; $i < $items * 100; $i++) { $sum = ($sum + $i * 5) % 1021; }
    return $sum;
}

function handle_request(int $release): int {
    return apply_discounts(100) + ($release > 1 ? audit_prices(100) : legacy_banner(100));
}

function cpu_milliseconds(): float {
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] * 1e3 + $usage['ru_utime.tv_usec'] / 1e3;
}

if (getenv('GATED')) {
    echo "gate 1\n";
    fgets(STDIN);
}
for ($end = cpu_milliseconds() + (int) $argv[2]; cpu_milliseconds() < $end;) {
    handle_request((int) $argv[1]);
}
