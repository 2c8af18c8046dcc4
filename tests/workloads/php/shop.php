<?php
// Reaches `burn` by every kind of call that PHP has.
namespace Shop;

require __DIR__ . '/support.php';

function slice() { return $GLOBALS['slice']; }

trait Taxed
{
    public static function größe() { return burn(slice()); }
}

class Cart
{
    use Taxed;

    public function price() { return burn(slice()); }
    public function total() { return array_map(function () { return $this->price(); }, [1]); }
    public function __get($name) { return burn(slice()); }
    public function __call($name, $arguments) { return burn(slice()); }
}

class Receipt
{
    public function __destruct() { burn(slice()); }
    public function __toString() { return (string) burn(slice()); }
}

function items() { yield 1; yield burn(slice()); }
function shelf() { yield from items(); }
function aisle() { yield from shelf(); }
function store() { yield from aisle(); }
function doubled($items) { foreach ($items as $item) { yield 2 * $item; } }

function task()
{
    burn(slice());
    \Fiber::suspend();
    (new \Fiber(fn () => burn(slice())))->start();
}

function checkout()
{
    $cart = new Cart();
    $cart->price();
    $cart->total();
    $cart->discount;
    $cart->refund();
    Cart::größe();
    (new class { public function pay() { burn(slice()); } })->pay();
    \array_map('array_map', ['burn'], [[slice()]]);
    $receipt = new Receipt();
    \implode(',', [$receipt]);
    $receipt = null;
    foreach (doubled(items()) as $item);
    \iterator_to_array(store());
    require __DIR__ . '/included.php';
    eval('burn(Shop\slice());');
    if (class_exists('Fiber')) {
        $fiber = new \Fiber('Shop\task');
        $fiber->start();
        $fiber->resume();
    }
}

echo 'jit ', (int) (function_exists('opcache_get_status') && (opcache_get_status()['jit']['on'] ?? 0)), "\n";
// The first round lets the JIT do its work.
foreach ([3, (float) $argv[1]] as $round => $slice) {
    $round && gate();
    checkout();
}
