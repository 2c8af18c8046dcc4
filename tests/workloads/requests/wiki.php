<?php
// Runs before each of MediaWiki's requests. It logs the worker, the microseconds of CPU time that
// the worker has used so far, and the path: a request costs what lies between its line and the next.

define('MW_CONFIG_FILE', getenv('SITE_FOLDER') . '/LocalSettings.php');

(function () {
    $used = getrusage();
    $time = ($used['ru_utime.tv_sec'] + $used['ru_stime.tv_sec']) * 1000000
        + $used['ru_utime.tv_usec'] + $used['ru_stime.tv_usec'];
    $line = getmypid() . " $time " . explode('?', $_SERVER['REQUEST_URI'])[0] . "\n";
    file_put_contents(getenv('SITE_FOLDER') . '/requests.log', $line, FILE_APPEND);
})();
