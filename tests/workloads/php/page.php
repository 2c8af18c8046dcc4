<?php
// A request of about two milliseconds. It compiles one of two modules, which take each other's
// addresses, and whose names have one length and one hash.
namespace Site;

function render(string $module): string
{
    require __DIR__ . "/module_$module.php";
    return implode(',', array_map("Site\\handle_$module", range(1, 20)));
}

function serve_Ez() { return render('Ez'); }
function serve_FY() { return render('FY'); }

echo random_int(0, 1) ? serve_Ez() : serve_FY();
