<?php
// Hot lines for the JIT, which the tests know by their comments. The argument is the CPU time for
// each function, in milliseconds.
require __DIR__ . '/support.php';

function split(float $time): int
{
    for ($x = 1, $end = cpu_time() + $time; cpu_time() < $end;) {
        for ($i = 0; $i < 30000; $i++) { $x = ($x * 31 + $i) % 1000003; } // three
        for ($i = 0; $i < 10000; $i++) { $x = ($x * 31 + $i) % 1000003; } // one
    }
    return $x;
}

class Tax
{
    public $rate = 1.0001;

    public function on($price)
    {
        $price += 0.5;
        return $price ** $this->rate; // pow
    }
}

// Some lines call a C function that no other line calls.
function mixed(array $prices, Tax $tax, float $time): float
{
    $names = array_keys($prices);
    for ($total = 0.0, $end = cpu_time() + $time; cpu_time() < $end;) {
        for ($i = 0; $i < 5000; $i++) {
            $name = $names[$i & 15];
            $price = $prices[$name];
            if ($i % 3 === 0) {
                $total += $tax->on($price);
            } elseif ($name == '1000.0') { // zendi_smart_str
                $total -= 1.0;
            }
            $total = $total * 0.5 + $price;
        }
    }
    return $total;
}

$prices = array_fill_keys(array_map(fn ($n) => "$n.125", range(100, 115)), 2.5);
// The first round lets the JIT do its work.
foreach ([20, (float) $argv[1]] as $round => $time) {
    $round && gate();
    split($time);
    mixed($prices, new Tax(), $time);
}
echo 'jit ', (int) opcache_get_status()['jit']['on'], "\n";
getenv('GATED') && fgets(STDIN);
