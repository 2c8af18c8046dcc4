// An ASP.NET Core server on loopback, and its clients.
using System.Linq;
using System.Net.Http;
using System.Net.Http.Json;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;
using Microsoft.Extensions.Logging;

public record Item(int Id, string Name) {
    public int Price => Probe.Here();
}

public static class Server {
    public static async Task Main(string[] arguments) {
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders();
        builder.WebHost.UseUrls("http://127.0.0.1:0");
        var app = builder.Build();
        app.Use(async (context, next) => { Probe.Here(); await next(context); Probe.Here(); });
        app.MapGet("/items/{count}", (int count) => Enumerable.Range(0, count).Select(id => new Item(id, "item")));
        app.MapPost("/items", async (Item item) => { await Task.Yield(); return item with { Id = Probe.Here() }; });
        await app.StartAsync();

        using var client = new HttpClient(new SocketsHttpHandler { UseProxy = false }) { BaseAddress = new(app.Urls.First()) };
        async Task Visit() {
            await client.GetFromJsonAsync<Item[]>("/items/3");
            (await client.PostAsJsonAsync("/items", new Item(1, "new"))).EnsureSuccessStatusCode();
        }
        await Visit();
        Probe.Gate(1);
        Probe.Every = 40;
        await Task.WhenAll(Enumerable.Range(0, 4).Select(async _ => {
            while (Probe.Points < int.Parse(arguments[0])) await Visit();
        }));
        Probe.Print();
    }
}
