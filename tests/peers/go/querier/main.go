// querier URL proto|json METHOD REQUEST: calls one method with Pyroscope's own Connect client, as
// Grafana's data source does. The request and the answer are in protobuf's JSON.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"connectrpc.com/connect"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func call[Q, A any](method func(context.Context, *connect.Request[Q]) (*connect.Response[A], error)) {
	request := new(Q)
	if err := protojson.Unmarshal([]byte(os.Args[4]), any(request).(proto.Message)); err != nil {
		log.Fatal(err)
	}
	answer, err := method(context.Background(), connect.NewRequest(request))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(protojson.Format(any(answer.Msg).(proto.Message)))
}

func main() {
	options := []connect.ClientOption{connect.WithSendGzip()}
	if os.Args[2] == "json" {
		options = append(options, connect.WithProtoJSON())
	}
	client := querierv1connect.NewQuerierServiceClient(http.DefaultClient, os.Args[1], options...)
	switch os.Args[3] {
	case "ProfileTypes":
		call(client.ProfileTypes)
	case "LabelNames":
		call(client.LabelNames)
	case "LabelValues":
		call(client.LabelValues)
	case "SelectSeries":
		call(client.SelectSeries)
	case "SelectMergeStacktraces":
		call(client.SelectMergeStacktraces)
	case "SelectMergeSpanProfile":
		call(client.SelectMergeSpanProfile)
	case "Series":
		call(client.Series)
	case "GetProfileStats":
		call(client.GetProfileStats)
	case "SelectMergeProfile":
		call(client.SelectMergeProfile)
	case "SelectHeatmap":
		call(client.SelectHeatmap)
	case "Diff":
		call(client.Diff)
	default:
		log.Fatal("no such method")
	}
}
