<?php
// A maintenance script of MediaWiki that renders one long article for some seconds of CPU time.

require '/usr/share/mediawiki/maintenance/Maintenance.php';

class Render extends Maintenance {
    public function execute() {
        $text = '';
        for ($n = 0; $n < 40; $n++) {
            $text .= "== Section $n ==\n'''Bold''' and ''slanted'' words, a [[Page $n|link]] and {{#ifeq:1|1}}.\n"
                . "* one\n* two &amp; <span class=\"x\">three</span>\n{|\n| a || b\n|}\n";
        }
        $services = MediaWiki\MediaWikiServices::getInstance();
        do {
            $services->getParser()->parse($text, Title::newFromText('Article'), ParserOptions::newFromAnon())->getText();
        } while (getrusage()['ru_utime.tv_sec'] < 2);
    }
}

$maintClass = Render::class;
require RUN_MAINTENANCE_IF_MAIN;
