# `gnuplot gnuplot.plt` draws graph.png.
set terminal png size 1000,700 noenhanced
set output 'graph.png'
set title 'Linux IPsec in a virtual lab'
set ylabel 'Equilibrium throughput (Mb/s)'
set yrange [0:*]
set offsets 0.6, 0.6, 0, 0
set xtics rotate by 30 right
set grid ytics
set boxwidth 0.7
set key below
# One digit for each series: 1 where the device is not known to be the limit.
marked = '010000001'
is_marked(row) = marked[int(row) + 1:int(row) + 1] eq '1'
plot 'gnuplot.data' using 0:2:xticlabels(1) with boxes fill empty lc rgb '#0072b2' title 'Limited elsewhere, or not known', \
     '' using 0:(is_marked($0) ? 0 : $2) with boxes fill solid lc rgb '#0072b2' title 'Limited by the device', \
     '' using 0:2:3:4 with yerrorbars pointtype 0 lc rgb 'black' title 'Minimum and maximum'
