<?php
namespace Site;

function handle_FY(int $row): string
{
    for ($i = 0; $i < 10000; $i++) {
        $row = ($row * 31 + $i) % 1000003;
    }
    return md5((string) $row);
}
