<?php
// Runs a third-party program, and at many points prints its stack and spins under a thread name.

$lines = [];
$comm = fopen('/proc/self/comm', 'w');
[, $program, $wanted] = $argv;

function probe(): void
{
    global $lines, $comm;
    $calls = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS);
    $frames = [];
    foreach ($calls as $depth => $place) {
        $call = $calls[$depth + 1] ?? ['function' => '{main}'];
        $name = $call['function'];
        if (!isset($place['file'])) {
            continue;
        } elseif (!isset($call['class']) && preg_match('/^(include|require|eval)(_once)?$/', $name)) {
            $name = $place['file'];
        } elseif (isset($call['class']) && strpos($name, '{closure:') !== 0) {
            $name = strtok($call['class'], "\0") . '::' . substr(strrchr("\\$name", '\\'), 1);
        }
        $frames[] = "$name ($place[file]:$place[line])";
    }
    $point = count($lines) + 1;
    $lines[] = "point $point " . implode(';', array_reverse($frames)) . "\n";
    fwrite($comm, "p$point");
    for ($end = hrtime(true) + 1e6; hrtime(true) < $end;);
    fwrite($comm, 'between');
}

function slim(): Closure
{
    require_once '/usr/share/php/Slim/autoload.php';
    require_once '/usr/share/php/Twig/autoload.php';
    $page = '{% for item in items %}<li>{{ item|title }} {{ loop.index }}</li>{% endfor %}';
    return function () use ($page) {
        $app = new Slim\App();
        $app->get('/items/{count}', function ($request, $response, $arguments) use ($page) {
            $twig = new Twig\Environment(new Twig\Loader\ArrayLoader(['page' => $page]));
            $twig->parse($twig->tokenize(new Twig\Source($page, 'page')));
            return $response->write($twig->render('page', ['items' => array_fill(0, $arguments['count'], 'a b')]));
        });
        $request = Slim\Http\Request::createFromEnvironment(Slim\Http\Environment::mock(['REQUEST_URI' => '/items/30']));
        assert($app->process($request, new Slim\Http\Response())->getStatusCode() === 200);
    };
}

function codesniffer(): Closure
{
    require_once '/usr/share/php/PHP/CodeSniffer/autoload.php';
    define('PHP_CODESNIFFER_CBF', false);
    $runner = new PHP_CodeSniffer\Runner();
    $runner->config = new PHP_CodeSniffer\Config(['--standard=PSR12']);
    $runner->init();
    $files = glob('/usr/share/php/PHP/CodeSniffer/src/Reports/*.php');
    return function () use ($runner, $files) {
        (new PHP_CodeSniffer\Files\LocalFile($files[array_rand($files)], $runner->ruleset, $runner->config))->process();
    };
}

$work = $program();
$work();
echo "gate 1\n";
fgets(STDIN);
pcntl_async_signals(true);
pcntl_signal(SIGUSR1, 'probe');
// PHP's own alarm counts whole seconds, so a child sends the signals.
$parent = getmypid();
if (($ticker = pcntl_fork()) === 0) {
    do {
        usleep(random_int(1500, 3000));
    } while (posix_getppid() === $parent && posix_kill($parent, SIGUSR1));
    exit;
}
while (count($lines) < $wanted) {
    $work();
}
posix_kill($ticker, SIGKILL);
pcntl_wait($status);
echo implode($lines);
