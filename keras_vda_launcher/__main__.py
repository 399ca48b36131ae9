from keras_vda_launcher import main

main(prog_name="keras-vda")
