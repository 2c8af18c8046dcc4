<?php
// A site of Slim and Twig. Each request compiles a template.
error_reporting(E_ERROR);
set_include_path('/usr/share/php');
require '/usr/share/php/Slim/autoload.php';
require '/usr/share/php/Twig/autoload.php';

$app = new Slim\App();
$app->get('/items/{count}', function ($request, $response, $arguments) {
    $page = "<h1>$arguments[count]</h1>{% for item in items %}<li>{{ item|title }} {{ loop.index }}</li>{% endfor %}";
    $twig = new Twig\Environment(new Twig\Loader\ArrayLoader(['page' => $page]));
    return $response->write($twig->render('page', ['items' => array_fill(0, $arguments['count'], 'a b')]));
});
$app->run();
