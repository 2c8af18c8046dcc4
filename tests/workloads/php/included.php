<?php
burn(Shop\slice());
