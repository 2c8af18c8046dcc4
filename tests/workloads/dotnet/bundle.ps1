# Makes a self-contained single-file program as `dotnet publish` does, but from the installed runtime.
using namespace Microsoft.NET.HostModel

param([string] $Root, [string] $Assembly, [string] $Output, [string] $Options)
$ErrorActionPreference = 'Stop'
Add-Type -Path (Resolve-Path "$Root/sdk/*/Microsoft.NET.HostModel.dll")

$parts = New-Item -ItemType Directory "$Output/parts"
$template = Resolve-Path "$Root/packs/Microsoft.NETCore.App.Host.*/*/runtimes/*/native/singlefilehost"
[AppHost.HostWriter]::CreateAppHost($template, "$parts/shop", 'shop.dll')
Copy-Item $Assembly $parts
Copy-Item ([IO.Path]::ChangeExtension($Assembly, 'pdb')) $Output
'{"runtimeOptions":{"includedFrameworks":[{"name":"Microsoft.NETCore.App","version":"10.0.0"}]}}' > "$parts/shop.runtimeconfig.json"

$files = @(Get-ChildItem $parts) + @(Get-ChildItem "$Root/shared/Microsoft.NETCore.App/*/*.dll")
$bundler = [Bundle.Bundler]::new('shop', $Output, $Options, [Runtime.InteropServices.OSPlatform]::Linux, 'X64', '10.0')
$null = $bundler.GenerateBundle([Bundle.FileSpec[]] @($files | ForEach-Object { [Bundle.FileSpec]::new($_.FullName, $_.Name) }))
Remove-Item -Recurse $parts
