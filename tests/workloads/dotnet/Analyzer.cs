// Puts points into the C# compiler, which calls it as it compiles.
using System;
using System.Collections.Immutable;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.Diagnostics;

[DiagnosticAnalyzer(LanguageNames.CSharp)]
public class Analyzer : DiagnosticAnalyzer {
    static Analyzer() {
        Probe.Gate(1);
        Probe.Every = 12;
        AppDomain.CurrentDomain.ProcessExit += (_, _) => Probe.Print();
    }

    public override ImmutableArray<DiagnosticDescriptor> SupportedDiagnostics =>
        [new("P1", "Point", "Point", "Points", DiagnosticSeverity.Warning, true)];

    class Walker : CSharpSyntaxWalker {
        public override void VisitArgumentList(Microsoft.CodeAnalysis.CSharp.Syntax.ArgumentListSyntax node) {
            Probe.Here();
            base.VisitArgumentList(node);
        }
    }

    public override void Initialize(AnalysisContext context) {
        context.EnableConcurrentExecution();
        context.RegisterSyntaxTreeAction(tree => new Walker().Visit(tree.Tree.GetRoot()));
        context.RegisterSymbolAction(_ => Probe.Here(), SymbolKind.Method, SymbolKind.NamedType);
        context.RegisterOperationAction(_ => Probe.Here(), OperationKind.Invocation);
    }
}
