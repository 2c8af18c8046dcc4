# Compiles C# with the compiler inside PowerShell, which is far smaller than the SDK.
# A job is `OUTPUT|KIND|SOURCE|SOURCE...`. Its kind is `beside`, `embedded` or `debug`, which is not optimised.
using namespace Microsoft.CodeAnalysis
using namespace Microsoft.CodeAnalysis.CSharp

param([string] $Libraries, [Parameter(ValueFromRemainingArguments)] [string[]] $Jobs)
$ErrorActionPreference = 'Stop'

$references = [MetadataReference[]] @(
    Get-ChildItem $Libraries.Split(':') -Filter *.dll | ForEach-Object { [MetadataReference]::CreateFromFile($_.FullName) }
)
foreach ($job in $Jobs) {
    $output, $kind, $sources = $job.Split('|')
    $trees = [SyntaxTree[]] @($sources | ForEach-Object {
        $text = [IO.File]::ReadAllText($_)
        [CSharpSyntaxTree]::ParseText($text, $null, "/tmp/workload-dotnet/$(Split-Path $_ -Leaf)", [Text.Encoding]::UTF8)
    })
    $isProgram = $trees[0].ToString().Contains(' Main(')
    $options = [CSharpCompilationOptions]::new($isProgram ? 'ConsoleApplication' : 'DynamicallyLinkedLibrary')
    $options = $options.WithAllowUnsafe($true).WithDeterministic($true)
    $options = $options.WithOptimizationLevel($kind -eq 'debug' ? 'Debug' : 'Release')
    $compilation = [CSharpCompilation]::Create([IO.Path]::GetFileNameWithoutExtension($output), $trees, $references, $options)

    $format = [Emit.EmitOptions]::new().WithDebugInformationFormat($kind -eq 'embedded' ? 'Embedded' : 'PortablePdb')
    $null = New-Item -ItemType Directory -Force (Split-Path $output)
    $image = [IO.File]::Create($output)
    $symbols = $kind -eq 'embedded' ? $null : [IO.File]::Create([IO.Path]::ChangeExtension($output, 'pdb'))
    $result = $compilation.Emit($image, $symbols, $null, $null, $null, $format)
    $image, $symbols | Where-Object { $_ } | ForEach-Object Dispose
    if (-not $result.Success) { throw ($result.Diagnostics | Where-Object Severity -EQ Error) -join "`n" }
}
