<?php
// shop.php as a web page.
$argv = [1 => 30];
require __DIR__ . '/shop.php';
