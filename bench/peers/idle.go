// Syncs copies of a client-go informer of pods, one after another, and lets them idle with watches of a given length.
// It prints how many pods the last holds, and ends when its standard input does. See bench/cost.py.
package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	kubeconfig, fields := os.Args[1], os.Args[2]
	copies, _ := strconv.Atoi(os.Args[3])
	seconds, _ := strconv.ParseInt(os.Args[4], 10, 64)
	tweak := informers.WithTweakListOptions(func(options *metav1.ListOptions) {
		options.FieldSelector = fields
		if options.TimeoutSeconds != nil {
			options.TimeoutSeconds = &seconds
		}
	})
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		panic(err)
	}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	held := 0
	for i := 0; i < copies; i++ {
		factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(config), 0, tweak)
		informer := factory.Core().V1().Pods().Informer()
		factory.Start(nil)
		for !informer.HasSynced() {
			time.Sleep(time.Millisecond)
		}
		held = len(informer.GetStore().ListKeys())
	}
	fmt.Println(held)
	io.ReadAll(os.Stdin)
}
