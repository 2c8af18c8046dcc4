<?php
// Damages a caller's frame while `burn` runs, and mends it before returning. For PHP 8.2.
require __DIR__ . '/support.php';

/** The words at an address. */
function words(int $address)
{
    return FFI::cast('intptr_t *', $address);
}

function spin(float $time)
{
    for ($end = cpu_time() + $time; cpu_time() < $end;) {
        for ($i = 0; $i < 100000; $i++);
    }
}

function with_word(int $address, int $value, float $time)
{
    $word = words($address);
    [$sound, $word[0]] = [$word[0], $value];
    spin($time);
    $word[0] = $sound;
}

function victim(float $time)
{
    $engine = FFI::cdef('struct { char before[488]; intptr_t current; } executor_globals;');
    $frame = $engine->executor_globals->current;
    $function = words($frame)[3];
    $name = words($function)[1];
    $junk = FFI::new('char[512]');
    FFI::memset($junk, 0x02, 512);
    $junk_address = FFI::cast('intptr_t *', FFI::addr(FFI::addr($junk)))[0];

    with_word($frame + 24, 8, $time);                // an unmapped function
    with_word($frame + 24, $junk_address, $time);    // a function made of junk
    with_word($frame + 48, $frame, $time);           // its own caller
    with_word($function + 8, $junk_address, $time);  // a name that is no string
    with_word($name + 16, 1 << 40, $time);           // a name without end
    with_word($name + 24, 0x726568746f6e, $time);    // the text "nother" under the old hash
    spin($time);
}

gate();
victim((float) $argv[1]);
